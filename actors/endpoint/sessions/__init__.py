"""What lets a legacy HTTP session outlive the process that opened it."""
