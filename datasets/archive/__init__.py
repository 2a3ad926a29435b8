"""The files that `reelcap caption` is given: listing them wherever they are, and decoding their parts."""
