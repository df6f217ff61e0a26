"""What all providers' simulators share. docs/simulators.md explains how to write one."""
