"""The programs that claimtag is compared with. Making one installs it."""
