"""ATen's operators, each as a few lines of NumPy on traced arrays. See docs/guide/torch.md."""

from loopcast.torch._lowerings import attention as attention
from loopcast.torch._lowerings import convolution as convolution
from loopcast.torch._lowerings import creation as creation
from loopcast.torch._lowerings import elementwise as elementwise
from loopcast.torch._lowerings import higher_order as higher_order
from loopcast.torch._lowerings import indexing as indexing
from loopcast.torch._lowerings import jit_calls as jit_calls
from loopcast.torch._lowerings import normalisation as normalisation
from loopcast.torch._lowerings import ordering as ordering
from loopcast.torch._lowerings import pooling as pooling
from loopcast.torch._lowerings import products as products
from loopcast.torch._lowerings import reductions as reductions
from loopcast.torch._lowerings import views as views
from loopcast.torch._lowerings.table import LOWERINGS, Category, Lowering, arguments_of
from loopcast.torch._lowerings.working import Expected, expecting

# isort: split
# Last, since it marks lowerings of the others.
from loopcast.torch._lowerings import complex_numbers as complex_numbers

__all__ = ["LOWERINGS", "Category", "Expected", "Lowering", "arguments_of", "expecting"]
