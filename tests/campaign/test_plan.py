"""A seed decides the plan, and no plan asks for more than the settings promise."""

from itertools import islice
from unittest import TestCase

from .faults import cut_all_power
from .plan import DESTRUCTIVE, HARMLESS, IN_EVERY_ROUND, OF_VOTERS, Strike, rounds
from .shape import Shape


def plan(seed: int, is_synced: bool) -> list[list[Strike]]:
    return list(islice(rounds(seed, is_synced, changes_voters=True), 20))


class Plans(TestCase):
    def test_a_seed_repeats_its_plan(self) -> None:
        self.assertEqual(plan(1, True), plan(1, True))
        self.assertNotEqual(plan(1, True), plan(2, True))

    def test_every_fault_comes_and_a_round_destroys_one_copy_at_most(self) -> None:
        for seed in range(100):
            faults = [[strike.fault for strike in strikes] for strikes in plan(seed, True)]
            self.assertEqual(set().union(*faults), {*HARMLESS, *DESTRUCTIVE, *IN_EVERY_ROUND, *OF_VOTERS})
            self.assertEqual(max(sum(fault in OF_VOTERS for fault in own) for own in faults), 1)
            self.assertEqual(max(sum(fault in DESTRUCTIVE for fault in own) for own in faults), 1)

    def test_only_synced_logs_lose_all_power(self) -> None:
        faults = {strike.fault for seed in range(100) for strikes in plan(seed, False) for strike in strikes}
        self.assertEqual({*HARMLESS, *DESTRUCTIVE} - faults, {cut_all_power})

    def test_18_seeds_have_every_shape(self) -> None:
        for first in range(40):
            self.assertEqual(len({Shape.of(seed)[:3] for seed in range(first, first + 18)}), 18)
