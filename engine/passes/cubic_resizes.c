/* ONNX Runtime moves a Transpose through a cubic Resize, and then cannot shrink in that layout. A
 * vision transformer escapes that only while the Resize's table is folded or has a second reader,
 * which a tap or another pass may end. Flattening the table and shaping it again stops the
 * Transpose. */
#include "engine/passes/pass.h"

static const char *rewrite(cal_editor *self, const cal_match *match)
{
    const cal_value *x = cal_match_value(match, "x");
    cal_node *resize = match->root->node;
    if (!cal_attr_is_text(resize, "mode", "cubic") || !cal_is_activation(x))
        return "it is no cubic Resize of float32 values";
    const char *same = cal_edit_tensor(self, match->root, "input", &x->shape);
    const char *shape = cal_edit_apply(self, "Shape", CAL_NAMES(x->name));
    const char *flat = cal_edit_tensor(self, match->root, "flat", &(cal_shape){2, {-1, -1}});
    cal_graph_add_node(self->model, self->graph, "Flatten", CAL_NAMES(x->name), flat);
    cal_graph_add_node(self->model, self->graph, "Reshape", CAL_NAMES(flat, shape), same);
    cal_node_set_input(self->model, resize, 0, same);
    return NULL;
}

const cal_pass cal_pass_cubic_resizes = {
    .formula = "Resize(x, ...); x = *Transpose{perm=0,3,1,2}(_)",
    .rewrite = rewrite,
};
