"""How work is run in other processes: templates, the jobs that they fork, and confinement."""
