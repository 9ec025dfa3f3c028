"""What typed graphs are turned into."""
