#!/usr/bin/env bash
cd /home/me/.moetui/work || exit
trap exit TERM  # only once the command has ended, and with its status
echo 'it ran'
