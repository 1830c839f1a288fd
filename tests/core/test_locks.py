import threading

from runner.core.locks import TimingLock


def test_a_timing_waits_for_the_others_and_goes_before_their_next_stage(tmp_path):
    turns, waiting, order = TimingLock(tmp_path), threading.Event(), []

    def take(name, **how):
        with turns.take(**how):
            order.append(name)

    timing = threading.Thread(
        target=take, args=["timing"], kwargs={"alone": True, "on_wait": waiting.set}
    )
    with turns.take(alone=False):
        take("beside", alone=False)
        timing.start()
        assert waiting.wait(30)
        order.append("first stage")
    take("next stage", alone=False)
    timing.join()
    assert order == ["beside", "first stage", "timing", "next stage"]
