"""The metrics and intermediates of a batch queue."""

from sojourn.hooks import Options
from sojourn.model import Law, Queue
from sojourn.numerics.batch_queue import BatchQueue
from sojourn.result import Solution
from sojourn.result.batch_readings import batch_details, batch_readings
from sojourn.result.solution import Readings
from sojourn_bmap import is_textbook
from sojourn_bmap.textbook import textbook_details, uniformization


def analyze(model: Queue, options: Options) -> Solution:
    arith = options.arith
    arrivals, service = model.arrivals(arith), model.services[0].stream(arith)
    rate = uniformization(arrivals, service, options.settings.get("q")) if is_textbook(model) else None
    queue = BatchQueue(arrivals, service, options.tol, is_running=model.idle_service == "running", is_slotted=False)

    def metrics(_: str | None, job_class: str | None) -> Readings:
        index = None if job_class is None else model.class_names.index(job_class)
        return batch_readings(queue, index, is_law=isinstance(model.services[0], Law))

    details = batch_details(queue)
    return Solution(metrics, queue.error, details if rate is None else details | textbook_details(queue, rate))
