"""Runs a sweep: decides what is left to do, and which members train together."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import NoReturn, TypeVar

import jax

from mmgen.data.sources import load_dataset
from mmgen.errors import UserError
from mmgen.recipes.base import Settings
from mmgen.report.progress import say
from mmgen.settings import identity
from mmgen.store import checkpoints, results
from mmgen.store.folder import RunFolder
from mmgen.sweep.compiled import CompiledPlan
from mmgen.sweep.experiment import Experiment, Member
from mmgen.sweep.group import Workshop, train_group
from mmgen.sweep.interrupts import deferred_interrupts
from mmgen.sweep.operation import Operation
from mmgen.sweep.run import Run
from mmgen.training import devices
from mmgen.training.hosts import ALONE, Hosts

T = TypeVar("T")


def run_sweep(
    experiment: Experiment, members: Sequence[Member], how: Operation, hosts: Hosts = ALONE
) -> tuple[list[Run], list[Run]]:
    """Trains this share's runs that are not done, and returns them and the whole sweep's runs.

    Only the leader returns. It ends the other hosts by leaving.
    """
    if how.share >= how.num_shares:
        raise UserError(
            f"--share counts from 0, so it must be below --num_shares={how.num_shares}."
        )
    mesh = devices.grid(how.devices_per_run)
    load = lru_cache(maxsize=1)(partial(load_dataset, data_dir=how.data_dir))
    resolved = [
        (index % how.num_shares, settings, data.fingerprint)
        for index, member in enumerate(members)
        for data in [load(member.selection())]
        for settings in member.resolved(data)
    ]
    kinds = list({jax.tree.structure(settings): settings for _, settings, _ in resolved}.items())

    @lru_cache(maxsize=1)
    def compiled(index: int) -> CompiledPlan:
        _, settings = kinds[index]
        return CompiledPlan(settings.plan(load(settings.selection())), index, mesh)

    _require_agreement(hosts, [how.devices_per_run, *((identity(s), f) for _, s, f in resolved)])
    if not hosts.is_leader:
        follow(hosts, compiled, [settings for _, settings in kinds])

    results.refuse_if_foreign(how.folder)
    shares: dict[RunFolder, tuple[int, Run]] = {}  # Members that resolve alike are one run.
    for share, settings, fingerprint in resolved:
        run = Run.of(experiment, settings, fingerprint, how.folder)
        shares.setdefault(run.folder, (share, run))
    own = [run for share, run in shares.values() if share == how.share]
    by_kind = defaultdict(list)
    for run in own:
        by_kind[jax.tree.structure(run.settings)].append(run)
        if run.folder.is_done:
            say(f"Reusing the finished run {run.folder.path}. A new --tag trains it afresh.")
    for index, (kind, example) in enumerate(kinds):
        pending = [run for run in by_kind[kind] if not run.folder.is_done]
        if pending:
            compiled(index).plan.start()  # Refuses weights that do not fit, before any writing.
            width = compiled(index).width(len(pending), example, how.members_per_group)
            shop = Workshop(compiled(index), hosts, width, how.checkpoint_seconds)
            for first in range(0, len(pending), width):
                _claim_and_train(shop, pending[first : first + width])
                results.gather(how.folder)
    results.gather(how.folder)
    return own, [run for _, run in shares.values()]


def follow(
    hosts: Hosts, compiled: Callable[[int], CompiledPlan], examples: Sequence[Settings]
) -> NoReturn:
    """Takes this host's share of the steps of whatever the leader trains, and touches no file."""
    say("This host lends its devices. The leading host reports and writes.")
    with deferred_interrupts() as signal:
        while True:
            plan, stage, width = map(int, hosts.exchange(0, 0, 0)[hosts.leader])
            trainer = compiled(plan).trainer(stage)
            settings = devices.stack([examples[plan]], width)
            for _ in trainer.train(trainer.blank(settings), settings, hosts, signal):
                pass


def _require_agreement(hosts: Hosts, work: object) -> None:
    if len(set(hosts.exchange(zlib.crc32(repr(work).encode()) >> 1).flat)) > 1:
        raise UserError("The hosts differ in their flags or their data. Give each the same.")


def _claim_and_train(shop: Workshop, runs: Sequence[Run]) -> None:
    with ExitStack() as locks:
        for run in runs:
            locks.enter_context(run.folder.claimed())
        # Another command may have finished some of them since this one looked.
        runs = [run for run in runs if not run.folder.is_done]
        saved = {run.folder: checkpoints.restore(run.folder.checkpoints) for run in runs}
        for group in _grouped(runs, lambda run: (c := saved[run.folder]) and c.position):
            for run in group:
                if not saved[run.folder] and (older := run.begun_on_other_data()):
                    say(f"The data has changed since {older.path} began, so this is a new run.")
                run.write_config(shop.compiled.plan)
                say(f"{'Resuming' if saved[run.folder] else 'Training'} {run.folder.path}")
            train_group(shop, group, [each for run in group if (each := saved[run.folder])])


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
