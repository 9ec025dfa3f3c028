"""What lets one process use what another has compiled: names for objects, and proof of sameness."""
