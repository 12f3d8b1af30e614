import threading
from concurrent.futures import ThreadPoolExecutor

from loopcast.codegen.ir import nodes as ir


def test_two_threads_can_work_out_what_their_blocks_use_at_once():
    both_inside = threading.Barrier(2, timeout=5)

    class Waiting:
        defines = ()

        @property
        def uses(self):
            both_inside.wait()
            return {}

    with ThreadPoolExecutor(2) as threads:
        found = threads.map(lambda block: block.uses, [ir.Block((Waiting(),)) for _ in range(2)])
        assert not any(found)
