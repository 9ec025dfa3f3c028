"""What every stage uses, and what knows of none: errors, the lock and the switches."""
