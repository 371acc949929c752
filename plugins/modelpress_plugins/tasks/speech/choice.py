"""Which kind of recognizer a model is."""

from modelpress.api import AbstractModel, Task
from modelpress_plugins.tasks.speech import SpeechOptions
from modelpress_plugins.tasks.speech.ctc import Ctc
from modelpress_plugins.tasks.speech.handler import SpeechHandler
from modelpress_plugins.tasks.speech.whisper import Whisper


def handler_for(task: Task, options: SpeechOptions, model: AbstractModel) -> SpeechHandler:
    return (Ctc if options.whisper is None else Whisper)(task, options, model)
