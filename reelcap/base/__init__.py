"""What every layer uses: errors, storage, files, text, the terminal, signals and plug-ins."""
