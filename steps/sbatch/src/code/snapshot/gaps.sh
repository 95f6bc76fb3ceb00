#!/bin/bash
# gaps.sh: prints the ways in which edits may reach a job that runs from a snapshot of the repository
# TOP. WORKDIR is the job's folder. The other variables list, by line, what its commands mention.
#   editable FILE    an install that imports from the repository; ENVIRONMENTS are also searched
#   named PATH       one of NAMED, paths in the repository, that holds tracked files
#   climbs PATH      one of CLIMBS that leads to tracked files, if one of ENTERED is a linked folder
#   untracked PATH   one of SCRIPTS that git neither tracks nor ignores
#   outside PATH     the same, in a linked folder
shopt -s nullglob dotglob
# Calls $1 with each line of $2.
each() {
    local line
    while IFS= read -r line; do [[ -z $line ]] || "$1" "$line"; done <<<"$2"
}
holds_code() { git -C "$1" ls-files -- "$2" 2>/dev/null | grep -qv '/[.]git'; }
# A snapshot links to the user's own folder unless git tracks something in it.
is_linked() { [[ $1 != . && -z $(git ls-files -- "$1" 2>/dev/null | head -n 1) ]]; }

installs() {
    local file
    for file in "$1"/lib/python*/{site,dist}-packages/{*.pth,*.egg-link,*editable*.py}; do printf '%s\0' "$file"; done
}
python=$(command -v python3 || command -v python)
# shellcheck disable=SC2016 # The program is awk's.
each installs "$(printf '%s\n' "$ENVIRONMENTS" "$VIRTUAL_ENV" "$CONDA_PREFIX" "${python%/bin/*}" "$TOP"/* "$TOP"/.pixi/envs/* ~/.local \
    ~/.conda/envs/* ~/{mini,ana}{conda,forge}*/envs/* ~/micromamba/envs/* ~/.virtualenvs/* ~/.cache/pypoetry/virtualenvs/*)" |
    sort -zu | xargs -0r awk 'index($0 "/", ENVIRON["TOP"] "/") || index($0, ENVIRON["TOP"] "\047") { print "editable " FILENAME; nextfile }'

named() { ! holds_code "$TOP" "$1" || echo "named $1"; }
each named "$NAMED"

cd -- "$WORKDIR" 2>/dev/null || exit 0

# A folder that the job makes for itself lies inside its copy. A variable may name any folder.
entered() { [[ $1 != [$/]* && ! -e ${1%%/*} ]] || ! is_linked "$1" || echo linked; }
climbs() {
    local rest=$1/
    rest=./${rest##*../}
    ! { holds_code . "${rest%/}" || holds_code "$TOP" "${rest%/}"; } || echo "climbs $1"
}
[[ -z $(each entered "$ENTERED") ]] || each climbs "$CLIMBS"

script() {
    [[ -f $1 && -n $(git ls-files -o --exclude-standard -- "$1" 2>/dev/null) ]] || return 0
    if is_linked "$(dirname -- "$1")"; then echo "outside $1"; else echo "untracked $1"; fi
}
each script "$SCRIPTS"
