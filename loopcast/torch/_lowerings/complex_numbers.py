"""The operators of complex tensors, and which of the other lowerings hold for those too."""

from __future__ import annotations

import numpy as np
import torch

from loopcast._numpy.complex_numbers import angle, conjugated, from_parts
from loopcast.torch._lowerings.table import LOWERINGS, Array, Category, lowers, overloads

# Autograd also applies it to Python's numbers, which have no memory to view.
lowers("_conj", Category.VIEW, when=torch.is_tensor)(conjugated)
lowers("view_as_real", Category.VIEW)(lambda z: z[..., None].view(z.element.part.numpy))
lowers("view_as_complex", Category.VIEW)(lambda x: from_parts(x[..., 0], x[..., 1]))
lowers("_conj_physical conj_physical", Category.ELEMENTWISE)(conjugated)
lowers("complex", Category.ELEMENTWISE)(from_parts)
lowers("angle", Category.ELEMENTWISE, when=lambda z: z.is_complex())(angle)


@lowers("polar", Category.ELEMENTWISE)
def _polar(modulus: Array, phase: Array) -> Array:
    return from_parts(modulus * np.cos(phase), modulus * np.sin(phase))


# Any other is written for real numbers, and leaves complex ones to ATen.
_TAKE_COMPLEX = """
    _conj view_as_real view_as_complex _conj_physical conj_physical complex angle polar
    alias detach lift_fresh prims::view_of view _unsafe_view permute t transpose.int unsqueeze
    select.int expand squeeze.dim squeeze.dims slice.Tensor diagonal unfold flip repeat cat
    constant_pad_nd slice_scatter select_scatter diagonal_scatter
    full full_like fill.Scalar fill.Tensor _efficientzerotensor scalar_tensor clone lift_fresh_copy
    _to_copy prims::convert_element_type copy where.self masked_fill.Scalar
    add.Tensor add.Scalar sub.Tensor sub.Scalar rsub.Tensor rsub.Scalar mul.Tensor mul.Scalar
    div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar pow.Tensor_Scalar
    eq.Tensor eq.Scalar ne.Tensor ne.Scalar isnan isinf neg abs sgn reciprocal sqrt rsqrt
    exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh tanh_backward
    sum sum.dim_IntList prims::sum mean mean.dim cumsum mm bmm addmm baddbmm
    index_select gather index.Tensor index_put index_add scatter_add
"""
for _operator in overloads(_TAKE_COMPLEX):
    LOWERINGS[_operator] = LOWERINGS[_operator]._replace(takes_complex=True)
