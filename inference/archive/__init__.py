"""What lets `reelcap caption` stop and go on: its journal of finished rows, and their index."""
