"""layerscope in the place of Apple's runtime, for the tests that ship with coremltools."""

import layerscope as ls


def predict(path, inputs):
    try:
        return dict(ls.load(path).predict(inputs))
    except ls.ModelError as error:
        # Tests of invalid indices look for these words of Apple's.
        raise RuntimeError(f"Error computing NN outputs: {error}") from None
