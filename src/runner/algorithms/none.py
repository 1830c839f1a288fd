from runner.plugins import Algorithm


class NoCompression(Algorithm):
    """Delivers the baseline. The plan has no stage for it."""

    takes_several_graphs = True
