"""Options, small matrices, threads and wording."""
