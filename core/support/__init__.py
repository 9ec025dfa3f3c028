"""What every stage uses, and what knows of none: errors, spans, the lock and the switches."""
