/* Writes a draft, syncs it and renames it. */
#include "formats/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

convoy_status cvy_file_error(const char *path, cvy_reason *why)
{
    return cvy_fail(why, errno == ENOMEM ? CONVOY_ERROR_MEMORY : CONVOY_ERROR_IO, "%s: %s", path,
                    strerror(errno));
}

convoy_status cvy_read_text(const char *path, size_t limit, char **text, cvy_reason *why)
{
    FILE *file = fopen(path, "rbe");
    if (!file)
        return cvy_file_error(path, why);
    char *bytes = malloc(limit + 1); /* pages that are never written cost nothing */
    const size_t length = bytes ? fread(bytes, 1, limit + 1, file) : 0;
    convoy_status status = CONVOY_OK;
    if (!bytes || ferror(file))
        status = cvy_file_error(path, why);
    else if (length > limit)
        status = cvy_invalid(why, "%s: longer than the limit of %zu bytes", path, limit);
    else if (memchr(bytes, '\0', length))
        status = cvy_invalid(why, "%s: has zero bytes, as UTF-16 does; save it as UTF-8", path);
    fclose(file);
    if (status != CONVOY_OK) {
        free(bytes);
        return status;
    }
    bytes[length] = '\0';
    *text = bytes;
    return CONVOY_OK;
}

static mode_t new_file_mode(void)
{
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
}

convoy_status cvy_output_open(const char *path, cvy_output *output, cvy_reason *why)
{
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    *output = (cvy_output){.path = path};
    if (exists && !S_ISREG(old.st_mode)) {
        output->stream = fopen(path, "wbe");
        return output->stream ? CONVOY_OK : cvy_file_error(path, why);
    }
    /* A link stays a link: the file that it points to is replaced. */
    if (!exists && lstat(path, &old) == 0)
        return cvy_fail(why, CONVOY_ERROR_IO, "%s: is a link that leads to no file", path);
    if (!exists || !realpath(path, output->target))
        snprintf(output->target, sizeof output->target, "%s", path);
    if (snprintf(output->draft, sizeof output->draft, "%s.XXXXXX", output->target) >= PATH_MAX)
        return cvy_fail(why, CONVOY_ERROR_IO, "the path is too long: %s", path);
    const int draft = mkstemp(output->draft);
    if (draft < 0)
        return cvy_file_error(path, why);
    fchmod(draft, exists ? old.st_mode & 0777 : new_file_mode());
    output->stream = fdopen(draft, "wb");
    if (output->stream)
        return CONVOY_OK;
    const convoy_status status = cvy_file_error(path, why);
    close(draft);
    unlink(output->draft);
    return status;
}

static void abandon(cvy_output *output)
{
    if (output->stream)
        fclose(output->stream);
    if (*output->draft)
        unlink(output->draft);
    *output = (cvy_output){0};
}

convoy_status cvy_output_probe(const char *path, cvy_reason *why)
{
    struct stat old;
    cvy_output output;
    if (stat(path, &old) == 0 && S_ISFIFO(old.st_mode)) /* closing it would end its reader */
        return CONVOY_OK;
    const convoy_status status = cvy_output_open(path, &output, why);
    if (status == CONVOY_OK)
        abandon(&output);
    return status;
}

convoy_status cvy_output_commit(cvy_output *output, cvy_reason *why)
{
    FILE *stream = output->stream;
    const bool drafted = *output->draft;
    if (fflush(stream) == 0 && !ferror(stream) && (!drafted || fsync(fileno(stream)) == 0)) {
        output->stream = NULL;
        if (fclose(stream) == 0 && (!drafted || rename(output->draft, output->target) == 0)) {
            *output = (cvy_output){0};
            return CONVOY_OK;
        }
    }
    const convoy_status status = cvy_file_error(output->path, why);
    abandon(output);
    return status;
}
