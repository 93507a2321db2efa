"""Branches and loops, of both networks and ML Programs.

A network's subgraphs write to the names around them, so both work on a table of names.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import TYPE_CHECKING

from layerscope.core.graph import Body, Node
from layerscope.formats.coreml.lowering.builder import (
    BUILDER,
    INT64,
    Scope,
    Size,
    Var,
    constant,
    each,
    inner_scope,
)
from layerscope.formats.coreml.lowering.subgraphs import Turn, either, finish, placeholder, repeat
from layerscope.formats.coreml.lowering.tensors import END, require, reshape, size_of, truth

if TYPE_CHECKING:
    from layerscope.formats.coreml.lowering.walker import Env, Walker

# Under names that no tensor has: whether this iteration has been left, and whether the loop has.
LEFT, BROKEN = "\0left", "\0broken"
JUMPS = ("loopBreak", "loopContinue")
NEAR_ZERO = 1e-6
Path = Callable[["Env"], None]


def may_jump(node: Node) -> bool:
    inside = (inner for body in node.bodies if body.kind == "branch" for inner in body.nodes)
    return node.op in JUMPS or any(map(may_jump, inside))


def written_in(nodes: Iterable[Node]) -> list[str]:
    names: list[str] = []
    for node in nodes:
        names += node.outputs + written_in(n for body in node.bodies for n in body.nodes)
    return list(dict.fromkeys(names))


def _holds(x: Var) -> Var:
    one = reshape(x, [])
    return each("Abs", one) > NEAR_ZERO if one.dtype.kind == "f" else truth(one)


def choose(
    walker: "Walker", flag: Var, paths: Sequence[Path], env: "Env", new: Container[str]
) -> None:
    """Take the first path if `flag` holds. `new` are the names that outlive it, besides `env`'s."""
    if flag.value is not None:
        paths[0 if flag else 1](env)
        return
    scopes: list[Scope] = []
    checks, ends = [], []
    for path in paths:
        with inner_scope() as scope, walker.uncertain(flag) as tripped:
            path(end := dict(env))
            checks.append(sum(BUILDER.get().guards, constant(0, INT64)))
        scopes.append(scope)
        ends.append({} if tripped else end)  # Nothing comes out of a path that fails.
    changed = {name: None for end in ends for name in end if end[name] is not env.get(name, end)}
    names = [name for name in changed if name in env or name in new]
    lost = {name for name in names if any(end.get(name, end) is None for end in ends)}
    kept = [name for name in names if name not in lost]
    for scope, end, other, check in zip(scopes, ends, reversed(ends), checks, strict=True):
        with inner_scope(scope):
            finish(
                scope, [check, *(end[n] if n in end else placeholder(other[n].type) for n in kept)]
            )
    check, *results = either(flag, *scopes)
    if any(check.value is None for check in checks):
        BUILDER.get().guards.append(check)
    env |= dict.fromkeys(lost) | dict(zip(kept, results, strict=True))


def _loop(
    walker: "Walker",
    env: "Env",
    names: Sequence[str],
    limit: Size,
    ask: Callable[["Env"], Var | None],
    body: Path,
) -> None:
    """`ask` says whether to go on. A loop with a lost node in it runs once, and gives nothing."""
    losses = walker.losses
    enter = ask(env)
    names = [name for name in names if env.get(name, env) is not None]

    def turn(_: Var, state: list[Var | None]) -> Turn:
        inner = env | {name: var for name, var in zip(names, state, strict=True) if var is not None}
        inner |= {LEFT: constant(False), BROKEN: constant(False)}
        body(inner)

        def ask_again(env: "Env") -> None:
            again = ask(env)
            env[BROKEN] = None if again is None else ~again

        if (broken := inner[BROKEN]) is not None:
            choose(walker, broken, [lambda _: None, ask_again], inner, names)
        if walker.losses > losses:
            return Turn(state, again=False)
        return Turn([inner.get(name) for name in names], ~inner[BROKEN])

    results = (
        [None] * len(names)
        if enter is None
        else repeat(turn, [env.get(n) for n in names], limit, enter)
    )
    env |= {n: None if walker.losses > losses else r for n, r in zip(names, results, strict=True)}


def _runner(walker: "Walker", node: Node, name: str) -> Path:
    nodes = [inner for body in node.bodies if body.name == name for inner in body.nodes]
    return lambda env: walker.run(nodes, env)


def branch(walker: "Walker", node: Node, inputs: list[Var], env: "Env") -> None:
    paths = [_runner(walker, node, name) for name in ("ifBranch", "elseBranch")]
    choose(walker, _holds(inputs[0]), paths, env, node.outputs)


def loop(walker: "Walker", node: Node, inputs: list[Var], env: "Env") -> None:
    settings = walker.details.entries[node].proto
    asks = any(body.name == "conditionNetwork" for body in node.bodies)
    limit = size_of(inputs[0]) if settings.input else settings.loop.maxLoopIterations or END * asks

    def ask(env: "Env") -> Var | None:
        _runner(walker, node, "conditionNetwork")(env)
        flag = env.get(settings.loop.conditionVar) if asks else constant(True)
        return None if flag is None else _holds(flag)

    lasting = [name for name in written_in([node]) if name in env or name in node.outputs]
    _loop(walker, env, lasting, limit, ask, _runner(walker, node, "bodyNetwork"))


def jump(walker: "Walker", node: Node, inputs: list[Var], env: "Env") -> None:
    require(LEFT in env, "it is not inside a loop", "Remove it.")
    env[LEFT] = constant(True)
    if node.op == "loopBreak":
        env[BROKEN] = constant(True)


def _run_block(
    walker: "Walker", body: Body, given: Sequence[Var | None], env: "Env"
) -> list[Var | None]:
    for value, item in zip(body.inputs, given, strict=True):
        walker.give(value, item, env)
    walker.run(body.nodes, env)
    return [walker.read(value, env) for value in body.outputs]


def cond(walker: "Walker", node: Node, inputs: list[Var], env: "Env") -> None:
    def path(body: Body) -> Path:
        return lambda env: env.update(
            zip(node.outputs, _run_block(walker, body, [], env), strict=True)
        )

    choose(walker, _holds(inputs[0]), list(map(path, node.bodies)), env, node.outputs)


def while_loop(walker: "Walker", node: Node, inputs: list[Var], env: "Env") -> None:
    condition, body = node.bodies
    names = node.outputs

    def ask(env: "Env") -> Var | None:
        (flag,) = _run_block(walker, condition, [env[name] for name in names], dict(env))
        return None if flag is None else _holds(flag)

    def advance(env: "Env") -> None:
        state = _run_block(walker, body, [env[name] for name in names], env)
        env.update(zip(names, state, strict=True))

    env.update(zip(names, inputs, strict=True))
    _loop(walker, env, [name for name in written_in([node]) if name in env], END, ask, advance)


CONTROL_LAYERS = {"branch": branch, "loop": loop, "loopBreak": jump, "loopContinue": jump}
CONTROL_OPERATORS = {"cond": cond, "while_loop": while_loop}
