/* Translates every node of a model that Convoy's graph can express. */
#ifndef CVY_ORT_TRANSLATE_H
#define CVY_ORT_TRANSLATE_H

#include "plugins/onnxruntime/unit.h"

/* Free the translation even if this fails. It refines the shapes of the model's values. */
OrtStatus *cvy_ort_translate(cvy_ort_model *model, bool claim_all, cvy_ort_translation *t);
void cvy_ort_translation_free(cvy_ort_translation *t);

#endif
