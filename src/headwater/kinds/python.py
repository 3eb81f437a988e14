"""Python transforms: functions with the decorator `@transform`."""

from collections.abc import Iterator, Mapping
from functools import partial

from headwater.errors import Problem
from headwater.kinds.kind import Kind
from headwater.names import dataset_name
from headwater.programs import Function
from headwater.records import record
from headwater.scan import Found, Scanning, Unlinked
from headwater.transforms import Spec, Traits, Transform
lazy from headwater.run.runners import python, rowwise
lazy from headwater.run.runners.context import StepContext
lazy from headwater.run.runners.protocol import StepRequest, StepResult
lazy from headwater.scan.python import scheme_1
lazy from headwater.scan.python_transforms import Declarations, link_function


@record()
class PythonSpec(Kind):
    kind = "python"

    function: Function

    def traits(self) -> Traits:
        return Traits(
            can_be_reused=True,
            writes_outside=False,
            reads_only_outside=self.function["declares_no_input"],
            keeps_history=True,
            is_watched=True,
            incremental=self.function["incremental"],
            can_be_partial="rowwise" in self.function,
            needs_pieces="rowwise" in self.function or bool(self.function["incremental"]),
            engine=self.function["engine"],
        )

    def code_in_scheme_1(self, setup: Mapping[str, str]) -> str:
        return scheme_1.code_of(self.function, self.function["engine"], setup.get("python", ""))

    @classmethod
    def find(cls, scanning: Scanning) -> Iterator[Found]:
        if not scanning.files.python:
            return
        for file, (facts, _) in scanning.files.python.items():
            for entry in facts["unreadable"]:
                message, hint, line = entry["fault"]
                yield Transform(
                    id=f"{file}:{entry['function'] or line}",
                    spec=_UnreadablePython(),
                    file=file,
                    line=line,
                    outputs=[dataset_name(name) for name in dict.fromkeys(entry["likely_outputs"])],
                    problems=[Problem(message, hint, file, line)],
                    might_read="anything",
                )
            if "syntax_error" in facts and not facts["unreadable"]:
                message, hint, line = facts["syntax_error"]
                scanning.warnings.append(Problem(message, hint, file, line))
            if facts["transforms"]:
                module = scanning.python.code_of(file)
                for declared in facts["transforms"]:
                    declarations = Declarations(file, declared, scanning)
                    link = partial(link_function, module, declarations, scanning, spec_of=cls)
                    yield Unlinked(declarations.outputs, link)

    def run(self, request: StepRequest, context: StepContext) -> StepResult:
        if "rowwise" in self.function:
            return rowwise.run(self.function, self.function["rowwise"], request, context)
        return python.run(self.function, request, context)


class _UnreadablePython(Spec):
    kind = PythonSpec.kind

    def traits(self) -> Traits:
        return Traits(can_be_reused=False, writes_outside=False, reads_only_outside=False, keeps_history=False)
