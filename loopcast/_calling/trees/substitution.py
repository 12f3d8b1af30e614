"""Copies as much of a tree as it takes to put a stand-in wherever one belongs."""

from __future__ import annotations

import builtins
import functools
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from loopcast._calling.stand_ins import BUILTINS, Builtins, stand_in
from loopcast._calling.trees import effects, kinds, memoised, patches
from loopcast._calling.trees.flatten import Branch, Flattened, is_leaf
from loopcast._calling.trees.kinds import MISSING, Fixed, Mutable, Parts
from loopcast._calling.trees.notes import Note, Notes, note_on
from loopcast._symbolic import refusals

_ALWAYS_COPIED = (
    kinds.FUNCTION,
    kinds.SCOPE,
    kinds.CELL,
    kinds.MODULE,
    kinds.MEMOISED,
    kinds.WRAPPER,
)


class Substitution:
    """`replace(leaf, name)` gives the stand-in for each leaf, in the order of `Flattened`.

    `names` are those of the tree's top-level values.
    """

    def __init__(
        self,
        tree: tuple[Any, ...],
        names: list[str],
        replace: Callable[[Any, str], Any],
        notes: Notes,
    ) -> None:
        self._flat, self._notes = Flattened(tree, notes), notes
        # Whether a note was added, so that the tree of the same call is now another.
        self.has_learnt = False
        self._writes: list[Callable[[], None]] = []
        self._branches = list(self._flat.branches.values())
        self._names = self._name_branches(names)
        # By branch: the parts that differ from the original's, and its copy.
        self._new: dict[Branch, Parts] = defaultdict(dict)
        self._copies: dict[Branch, Any] = {}
        self._replace_ends(replace, names)
        self._copied = self._find_copied()
        self._copy_mutable()
        self._patches: dict[tuple[type, str], Any] = {}
        for branch in self._branches:
            self._fill(branch)
        self.tree: tuple[Any, ...] = self._copy_of(self._flat.root)

    def _branch_of(self, value: Any) -> Branch | None:
        return self._flat.branches.get(id(value))

    def _name_branches(self, names: list[str]) -> dict[Branch, str]:
        found: dict[Branch, str] = {}
        for branch in self._branches:
            children = branch.followed
            if branch.kind is kinds.FUNCTION:
                cells = branch.value.__closure__ or ()
                children = children | dict(
                    zip(branch.value.__code__.co_freevars, cells, strict=True)
                )
            for slot, value in children.items():
                if (child := self._branch_of(value)) is not None:
                    inherited = names[slot] if branch is self._flat.root else found.get(branch)
                    found.setdefault(child, slot if isinstance(slot, str) else inherited or "arg")
        return found

    def _describe(self, branch: Branch, slot: Any) -> str:
        if branch.kind is kinds.SCOPE or branch.kind is kinds.CELL:
            return f"the variable {self._names.get(branch, slot)!r}"
        if isinstance(branch.kind, Mutable) and branch.kind.is_named:
            return f"the attribute {slot!r}"
        entry = "" if slot is None else f"entry {slot!r} of "
        return f"{entry}a {type(branch.value).__name__} from outside"

    def _replace_ends(self, replace: Callable[[Any, str], Any], names: list[str]) -> None:
        flat, made = self._flat, []
        for number, (leaf, (branch, slot)) in enumerate(zip(flat.leaves, flat.places, strict=True)):
            name = names[slot] if branch is flat.root else self._names.get(branch, "arg")
            made.append(replace(leaf, slot if isinstance(slot, str) else name))
            if (new := made[flat.twins.get(number, number)]) is not leaf:
                self._new[branch][slot] = new
        for branch, slot in flat.counters:
            counter = effects.Counter(branch.followed[slot], self._describe(branch, slot))
            self._new[branch][slot] = counter
        for branch in self._branches:
            if branch.note and branch.note.is_log:
                self._copies[branch] = log = effects.Log(branch.value)
                self._writes.append(functools.partial(effects.write_log, log))
            for slot, value in branch.followed.items():
                is_constant = not is_leaf(value) and self._branch_of(value) is None
                if is_constant and (new := _constant_stand_in(value)) is not value:
                    self._new[branch][slot] = new

    def _find_copied(self) -> set[Branch]:
        """The branches that lead to a stand-in. A class keeps its identity: see `patches`."""
        parents = defaultdict(list)
        for branch in self._branches:
            for value in (*branch.followed.values(), *branch.object_keys):
                parents[self._branch_of(value)].append(branch)
        pending = [*self._new, *self._copies]
        pending += [branch for branch in self._branches if branch.kind in _ALWAYS_COPIED]
        found: set[Branch] = set()
        while pending:
            if (branch := pending.pop()) not in found and branch.kind is not kinds.CLASS:
                found.add(branch)
                pending += parents[branch]
        return found

    def _copy_mutable(self) -> None:
        copies, branches = self._copies, self._flat.branches
        scope_builtins = Builtins(BUILTINS, __import__=self._import)
        for branch in self._copied - copies.keys():
            if isinstance(branch.kind, Mutable):
                copies[branch] = branch.kind.copy(branch.value)
            if branch.kind is kinds.SCOPE:
                copies[branch]["__builtins__"] = scope_builtins
        for branch in self._branches:
            if branch.kind is kinds.FUNCTION:
                function = branch.value
                scope = copies[branches[-id(function.__globals__)]]
                cells = tuple(copies[branches[id(cell)]] for cell in function.__closure__ or ())
                copies[branch] = kinds.copy_function(function, scope, cells)

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        module = builtins.__import__(*args, **kwargs)
        branch = self._branch_of(module)
        return stand_in(module) if branch is None else self._copy_of(branch)

    def _copied_children(self, branch: Branch) -> dict[Any, Branch]:
        children = ((slot, self._branch_of(value)) for slot, value in branch.followed.items())
        return {slot: child for slot, child in children if child and child in self._copied}

    def _new_parts(self, branch: Branch) -> Parts:
        children = self._copied_children(branch)
        return self._new[branch] | {slot: self._copy_of(child) for slot, child in children.items()}

    def _copy_of(self, wanted: Branch) -> Any:
        if wanted not in self._copied:
            return wanted.value
        # Not recursive, since tuples may nest to any depth.
        pending = [wanted]
        while pending:
            branch = pending.pop()
            if branch in self._copies:
                continue
            if missing := [
                c for c in self._copied_children(branch).values() if c not in self._copies
            ]:
                pending += [branch, *missing]
                continue
            assert isinstance(branch.kind, Fixed)
            parts = branch.followed | self._new_parts(branch)
            if branch.kind is kinds.MEMOISED:
                self._copies[branch] = memoised.stand_in(branch.value, parts, self._learn)
            else:
                self._copies[branch] = branch.kind.build(branch.value, parts)
        return self._copies[wanted]

    def _fill(self, branch: Branch) -> None:
        if branch.kind is kinds.CLASS:
            parts = self._new_parts(branch)
            self._patches |= {(branch.value, name): value for name, value in parts.items()}
        elif isinstance(branch.kind, Mutable) and branch in self._copied and branch.followed:
            parts = self._new_parts(branch)
            keys = {
                key: self._copy_of(b) for key in branch.object_keys if (b := self._branch_of(key))
            }
            if keys:
                # A copy has to find the entry that its original would.
                branch.kind.store(self._copies[branch], dict.fromkeys(branch.followed, MISSING))
                parts = {keys.get(k, k): v for k, v in (branch.followed | parts).items()}
            branch.kind.store(self._copies[branch], parts)

    def _learn(self, subject: object) -> Note:
        self.has_learnt = True
        return note_on(subject, self._notes)

    def run(self, body: Callable[[], Any]) -> Any:
        """Calls `body`, which uses `tree`, and leaves the originals as they were."""
        mutable = [
            (branch, branch.kind, self._copy_of(branch), branch.kind.read(branch.value))
            for branch in self._branches
            if isinstance(branch.kind, Mutable) and not (branch.note and branch.note.is_log)
        ]
        changed = []
        try:
            with patches.patched(self._patches):
                watched = [
                    effects.Watched(branch, kind, used, original, kind.read(used))
                    for branch, kind, used, original in mutable
                ]
                try:
                    result = body()
                finally:
                    changed = [(w, changes) for w in watched if (changes := _changes(w))]
        finally:
            for one, changes in changed:
                one.undo(changes)
        for one, changes in changed:
            what = functools.partial(self._describe, one.branch)
            if allowed := effects.judge(one, changes, self._flat, what, self._learn):
                self._writes.append(functools.partial(one.kind.store, one.branch.value, allowed))
        return result

    def reveal(self, returned: set[type]) -> None:
        """An object that is returned shows the attributes that no code names, too."""
        for branch in self._branches:
            if branch.kind is kinds.OBJECT and branch.unnamed and type(branch.value) in returned:
                self._learn(type(branch.value)).is_returned = True

    def commit(self) -> None:
        """Writes the logs and counters, unless the function is to be traced again."""
        for write in () if self.has_learnt else self._writes:
            write()


def _changes(watched: effects.Watched) -> Parts:
    # Python keeps these for itself, as `copy` and `warnings` are used.
    own = ("__slotnames__", "__warningregistry__", "__annotations__")
    return {s: x for s, x in watched.changes().items() if type(s) is not str or s not in own}


def _constant_stand_in(value: Any) -> Any:
    if kinds.wraps_users_function(value):
        return refusals.Refused(
            f"the decorator of {getattr(value, '__name__', 'a function')} hides what it reads; "
            "call the undecorated function"
        )
    if hasattr(type(value), "__next__") and not hasattr(value, "write"):
        return refusals.Refused(
            "an iterator from outside would advance only while compiling; pass in its values"
        )
    return stand_in(value)
