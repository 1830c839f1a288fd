"""Two algorithms whose networks no library can build, each with the structure that stores it."""

from runner.plugins import Algorithm, Structure


class BagStudent(Algorithm):
    """Trains a sum of token vectors in the baseline's place."""

    trains = True

    def build_student(self, network):
        from runner_outside.bag import Bag

        return Bag(network.config.vocab_size, network.config.num_labels)

    def hooks(self):
        from runner.training.hooks import Hooks

        return Hooks()

    def notes(self, result):
        return [f"The student is a bag of {result.metrics['parameters']} numbers."]


class BagStructure(Structure):
    def describe(self, network):
        return getattr(network, "bag_shape", None)

    def rebuild(self, description, library_network):
        from runner_outside.bag import Bag

        return Bag(*description)


def keep_blocks(network, count):
    del network.base_model.encoder.layer[count:]
    network.kept_blocks = count
    return network


class FirstBlock(Algorithm):
    """Drops every block but the first, some steps into training."""

    trains = True

    def hooks(self):
        from runner.training.hooks import Hooks

        class Drop(Hooks):
            def before_step(self, training, number):
                if number == 2:
                    keep_blocks(training.network, 1)
                    training.refresh_optimizer()

        return Drop()


class FewerBlocks(Structure):
    def describe(self, network):
        return getattr(network, "kept_blocks", None)

    def rebuild(self, description, library_network):
        return keep_blocks(library_network(), description)
