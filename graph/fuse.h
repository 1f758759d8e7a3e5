/* The rules that join steps. Those that fold constants look only at the graph's own shapes, so
 * that plans for other sizes pack the same bytes. */
#ifndef CVY_GRAPH_FUSE_H
#define CVY_GRAPH_FUSE_H

#include "graph/program.h"

/* Whether the step that writes an element-wise step's x could do that step in its epilogue. */
bool cvy_fits_epilogue(const cvy_program *program, const cvy_graph_step *elementwise);

/* Appends an element-wise step, joined to that other if it fits. */
int cvy_add_epilogue(cvy_program *program, const cvy_graph_step *elementwise);

/* Appends a layer, which absorbs the padding and the upsampling before it. */
int cvy_add_layer(cvy_program *program, const cvy_graph_step *given);

/* A layer cannot broadcast its own result. Nor can a problem state strides that are all 0. */
bool cvy_needs_separate_residual(const cvy_program *program, const cvy_graph_step *step);

/* Once all steps are there: keeps integers as they are, makes prologues and statistics, and drops
 * the absorbed steps. */
bool cvy_finish_fusion(cvy_program *program);

#endif
