"""From a canonical graph to one that simulates the build, and from that to the fused one."""
