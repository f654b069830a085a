import faulthandler
import os
import pickle
import threading

from core.child_process import take_pipes


def main() -> None:
    requests, responses = take_pipes()
    faulthandler.enable()

    from core.checks.exam import Result, sit

    def end_with_parent() -> None:
        requests.read()
        os._exit(0)

    def tell(result: Result) -> None:
        pickle.dump(result, responses)
        responses.flush()

    exam = pickle.load(requests)
    threading.Thread(target=end_with_parent, daemon=True).start()
    sit(exam, tell)
    os._exit(0)


if __name__ == "__main__":
    main()
