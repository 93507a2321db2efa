"""Runtime sessions that know our custom operators. It imports no numpy."""

from collections.abc import Mapping
from typing import NamedTuple

from layerscope.core.program import CALL, REPLAY, TAP, TAP_DOMAIN, Program
from layerscope.runtime.capi import DISABLE_ALL, LOG_FATAL, Api, Compute

OUTPUT_COUNTS = {TAP: 0, REPLAY: 1, CALL: 1}


class Loaded(NamedTuple):
    session: int
    copies: Mapping[int, int]


class Sessions:
    """One per process."""

    def __init__(self) -> None:
        self.api = api = Api()
        #: What each operator does. It is needed only once a session runs.
        self.operators: dict[str, Compute] = {}
        self._environment = api.out(api.CreateEnv, LOG_FATAL, b"layerscope")
        api.DisableTelemetryEvents(self._environment)
        self._domain = api.out(api.CreateCustomOpDomain, TAP_DOMAIN.encode())
        for name, outputs in OUTPUT_COUNTS.items():
            api.CustomOpDomain_Add(self._domain, api.custom_op(name, outputs, self.operators))

    def load(self, program: Program) -> Loaded:
        api = self.api
        settings = {
            # Threads that spin across a short tap save a wake-up. Any longer, and they would take
            # the processors that statistics need.
            "session.intra_op.spin_duration_us": "200",
            "session.force_spinning_stop": "1",
            # Packing weights takes longer than a run gains by it, unless they have 4 bits.
            "session.disable_prepacking": "0" if b"NBits" in program.model else "1",
            "session.model_external_initializers_file_folder_path": program.weights_folder,
        }
        with api.owned("SessionOptions", api.out(api.CreateSessionOptions)) as options:
            api.SetSessionGraphOptimizationLevel(options, DISABLE_ALL)
            api.DisableMemPattern(options)
            api.AddCustomOpDomain(options, self._domain)
            for library in program.libraries:
                api.out(api.RegisterCustomOpsLibrary, options, library.encode())
            for key, setting in settings.items():
                if setting:
                    api.AddSessionConfigEntry(options, key.encode(), setting.encode())
            model = (program.model, len(program.model))
            session = api.out(api.CreateSessionFromArray, self._environment, *model, options)
        return Loaded(session, program.copies)

    def unload(self, loaded: Loaded) -> None:
        self.api.release["Session"](loaded.session)
