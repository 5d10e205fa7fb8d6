"""The shapes of the subgroups' profiles, which two methods keep in their parameters."""

from fedgrove_shared.arrays import Shapes
from fedgrove_shared.stages.subgroups.profiles import SubgroupProfiles
from fedgrove_shared.study.dimensions import Dimensions


def profile_shapes(profiles: SubgroupProfiles, sizes: Dimensions) -> Shapes:
    profile = profiles.everywhere
    for array in (profile.labelled, profile.positives, profile.delta):
        yield array, (sizes.tasks, profiles.cells.count)
