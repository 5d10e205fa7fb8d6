"""The coordinator as a service: its folder, its listener, and the runs that it drives."""
