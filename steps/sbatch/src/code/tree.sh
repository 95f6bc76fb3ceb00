#!/bin/bash
# tree.sh TOP BASE LABEL: describes the tracked files of the repository at TOP. Each record ends in NUL.
#   tree LABEL HEAD NOW                  comes first
#   edit PATH                            a file that differs from HEAD
#   file STATUS MTIME CTIME SUM PATH     a file that differs from the commit BASE
set -eo pipefail
export GIT_OPTIONAL_LOCKS=0
cd -- "$1"
head=$(git rev-parse --verify -q HEAD)
printf 'tree %s %s %s\0' "$3" "$head" "$(date +%s)"
differences() { git diff -z --name-status --no-renames --ignore-submodules=untracked "$1" --; }
differences HEAD | while read -rd '' _ && IFS= read -rd '' path; do printf 'edit %s\0' "$path"; done
differences "$2" | while read -rd '' status && IFS= read -rd '' path; do
    if [[ -L $path ]]; then
        sum=$(readlink -- "$path" | git hash-object --stdin)
    elif [[ -d $path ]]; then
        sum=$({ git -C "$path" rev-parse HEAD && git -C "$path" diff --no-ext-diff HEAD; } | git hash-object --stdin)
    elif [[ -f $path ]]; then
        sum=$(git hash-object --no-filters -- "$path")
    else
        sum=deleted
    fi
    times=$(stat -c '%Y %Z' -- "$path" 2>/dev/null) || times="0 $(date +%s)"
    printf 'file %s %s %s %s\0' "$status" "$times" "$sum" "$path"
done
