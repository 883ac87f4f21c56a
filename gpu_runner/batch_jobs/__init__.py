"""Timing behind a launcher such as `sbatch --wait`, on a node that shares a disk with this one."""
