#!/bin/bash
# Runs jobs in a copy of a repository's tracked files. FOLDER is the chain's, TOP the repository.
#
#   snapshot.sh freeze FOLDER TOP WORKDIR COMMIT   copies the tracked files to FOLDER/tree
#   snapshot.sh run FOLDER TOP COMMAND...          runs one job, and delivers what it wrote
#   snapshot.sh deliver FOLDER TOP                 delivers for the jobs that were killed first
#
# Each job has FOLDER/work/JOB/root, which stands for /. It holds a copy of the tree at TOP's own
# path, and links to all else on the way there, so that relative paths mean what they always did.
shopt -s dotglob nullglob
action=$1 folder=$2 top=$3
shift 3

# What another job has left is copied and not linked, within these limits, so
# that a job which writes the same name does not overwrite it.
copies_left=1000 largest_copy=$((16 << 20))

say() { echo "flow: $*" >&2; }
is_folder() { [[ -d $1 && ! -L $1 ]]; }
exists() { [[ -e $1 || -L $1 ]]; }

# Python imports from the folder in which a script really lies, and other programs look there too.
# Through a link that would be the user's folder, so an untracked script is copied.
is_script() {
    local start
    [[ -f $1 && ! -L $1 ]] || return
    [[ $1 =~ \.(py|sh|bash|R|jl|pl|lua|js|rb)$ ]] || { [[ -x $1 ]] && read -rn2 start <"$1" && [[ $start == '#!' ]]; }
}

# Prints what the user has beside the tracked files, without looking into untracked folders.
untracked() {
    local path
    for path in "$1"/*; do
        if is_folder "$folder/tree${path#"$top"}"; then
            untracked "$path"
        elif ! exists "$folder/tree${path#"$top"}"; then
            printf '%s\0' "$path"
        fi
    done
}

freeze() {
    set -eo pipefail
    local tree=$folder/tree workdir path
    workdir=$(realpath -m -- "$1")
    rm -rf -- "$tree"
    mkdir -- "$tree"
    cd -- "$top"
    git ls-files -z --recurse-submodules | sort -zu | while IFS= read -rd '' path; do
        [[ ! -f $path && ! -L $path ]] || printf '%s\0' "$path"
    done | xargs -0r cp -P --parents --preserve=mode,timestamps --reflink=auto -t "$tree" --
    [[ $workdir != "$top"/* ]] || mkdir -p -- "$tree${workdir#"$top"}"
    untracked "$top" >"$folder/existing"
    # A repository of its own, so that a job which asks git for its commit is told the truth.
    objects=$(realpath -- "$(git rev-parse --git-path objects)")
    cd -- "$tree"
    git init -q --template=
    echo "$objects" >.git/objects/info/alternates
    git update-ref --no-deref HEAD "$2"
    git read-tree HEAD
}

# Fills the job's copy of the folder $1 with what it lacks of the user's.
mirror() {
    local path links=()
    for path in "$1"/*; do
        if is_folder "$root$path"; then
            [[ $path == "$top/.git" ]] || mirror "$path"
        elif exists "$root$path" || [[ $path == */__pycache__ ]]; then
            continue
        elif [[ $path == "$top"/* && -n ${shared[$path]} ]] && is_script "$path"; then
            cp -p -- "$path" "$root$path" || links+=("$path")
        elif [[ $path != "$top"/* || -n ${shared[$path]} || $path == */slurm-*.out || -L $path ]] ||
            [[ $path -ef /dev/stdout || $path -ef /dev/stderr ]] || ((copies_left-- <= 0)); then
            links+=("$path")
        elif [[ -d $path ]]; then
            mkdir -- "$root$path" && mirror "$path"
        elif [[ -f $path ]] && (($(stat -c %s -- "$path") <= largest_copy)); then
            cp -p -- "$path" "$root$path" || links+=("$path")
        else
            links+=("$path")
        fi
    done
    ((${#links[@]} == 0)) || printf '%s\0' "${links[@]}" | xargs -0 ln -s -t "$root$1/" --
}

# Prints each file of the job's, and a word that changes when the file does.
inventory() { find "$root" -type l -printf '/%P\0link %l\0' -o ! -type d -printf '/%P\0file %T@ %s\0'; }

# Points the entries of a search path that name tracked folders at the job's copy.
redirected() {
    local entries entry result=
    IFS=: read -ra entries <<<"$1:"
    for entry in "${entries[@]}"; do
        [[ $entry/ != "$top"/* ]] || ! is_folder "$folder/tree${entry#"$top"}" || entry=$root$entry
        result+=$entry:
    done
    printf %s "${result%:}"
}

prepare() {
    local path list own=$folder/delivered.${SLURM_ARRAY_TASK_ID:-}
    local -A shared=()
    mkdir -p -- "$root${top%/*}" && echo "${SLURM_ARRAY_TASK_ID:-}" >"$work/task" &&
        cp -a --reflink=auto -- "$folder/tree" "$root$top" && mkdir -p -- "$root$here" || return
    while IFS= read -rd '' path; do shared[$path]=1; done < <(cat -- "$folder/existing" "$own" 2>/dev/null)
    # Another job's result is not this one's to overwrite, however long it has been there.
    for list in "${folder%/*}"/*/delivered.*; do
        [[ $list == "$own" ]] || while IFS= read -rd '' path; do shared[$path]=; done <"$list"
    done
    mirror "" && inventory >"$work/inventory.new" && mv -- "$work/inventory.new" "$work/inventory"
}

run() {
    local here work root old child code signal
    here=$(pwd -P)
    # Slurm may have requeued this job.
    for old in "$folder/work/$SLURM_JOB_ID".*; do (deliver "$old") || exit 74; done
    work=$folder/work/$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}
    root=$work/root
    prepare || { say "cannot copy the snapshot in $folder"; exit 74; }
    (
        trap - INT QUIT
        export FLOW_WORKDIR=$here SLURM_SUBMIT_DIR=$root$SLURM_SUBMIT_DIR
        PATH=$(redirected "$PATH")
        [[ -z ${PYTHONPATH:-} ]] || PYTHONPATH=$(redirected "$PYTHONPATH")
        # uv would install this copy, which is soon gone, into the user's own environment.
        [[ ! -d $top/.venv ]] || export UV_NO_SYNC=1
        cd -- "$root$here" && exec "$@"
    ) <&0 &
    child=$!
    for signal in HUP INT QUIT TERM USR1 USR2 URG ALRM XCPU; do
        # shellcheck disable=SC2064 # Each trap names its own signal.
        trap "signalled=1; kill -$signal $child 2>/dev/null" "$signal"
    done
    while signalled=; wait "$child"; code=$?; [[ -n $signalled ]]; do :; done
    trap '' HUP INT TERM USR1 USR2
    (deliver "$work") || ((code != 0)) || code=74
    exit "$code"
}

# Moves the job's $1 to the user's, unless that name is taken.
move() { mv -nT -- "$root$1" "$1" && ! exists "$root$1" && printf '%s\0' "$1" >>"$delivered"; }

# Moves the job's file or folder $1 to the user's, and loses neither version if both have one.
put() {
    local path=$1 frozen=$folder/tree${1#"$top"} entry failed=0
    exists "${path:-/}" || ! move "$path" || return 0
    # A folder in place of a link is one that the job removed and made again, without the old files.
    if is_folder "$root$path" && [[ -d $path/ && ${before[${path:-/}]} != link* ]]; then
        for entry in "$root$path"/*; do put "${entry#"$root"}" || failed=1; done
        return "$failed"
    elif ! exists "$path"; then
        return 1
    elif [[ -f $path && ! -L $root$path ]] && cmp -s -- "$root$path" "$path"; then
        return 0
    elif [[ $path == "$top"/* && -f $frozen ]]; then
        if ! cmp -s -- "$frozen" "$path"; then
            say "$path has changed since submission, so job $job's version is $path.from-$job"
            mv -T --backup=numbered -- "$root$path" "$path.from-$job"
            return
        fi
    elif ! is_folder "$root$path" && [[ ${before[$path]} == link* ]] &&
        [[ -z $(find "$path" -maxdepth 0 \( -type d -o -cnewer "$work/inventory" \)) ]]; then
        : # The job replaced a file that nobody else has written since it started.
    elif [[ -n ${before[$path]} && -f $path ]] && cmp -s -n "$(stat -Lc %s -- "$path")" -- "$path" "$root$path"; then
        : # The job only added to it.
    else
        say "job $job also wrote $path; the earlier one is kept as $path.before-$job"
        mv -T --backup=numbered -- "$path" "$path.before-$job" && put "$path"
        return
    fi
    mv -fT -- "$root$path" "$path" && printf '%s\0' "$path" >>"$delivered"
}

deliver() {
    local work=$1 root=$1/root job=${1##*/} delivered path state target
    local -A before=() after=()
    job=${job%.*}
    # One job of the repository at a time. Where there are no locks, `move` still overwrites nothing.
    exec 9>>"${folder%/*}/lock" && flock -w 600 9 2>/dev/null
    cd / || return
    # Without an inventory the job never got to its first command.
    if [[ -f $work/inventory ]]; then
        delivered=$folder/delivered.$(<"$work/task")
        rm -rf -- "$root$top/.git"
        find "$root" -type d -name __pycache__ -prune -exec rm -rf {} +
        while IFS= read -rd '' path && IFS= read -rd '' state; do before[$path]=$state; done <"$work/inventory"
        while IFS= read -rd '' path && IFS= read -rd '' state; do after[$path]=$state; done < <(inventory)
        for path in "${!after[@]}"; do
            state=${after[$path]}
            target=${state#link }
            if [[ $state == "${before[$path]}" ]]; then
                printf '%s\0' "$root$path"
            elif [[ $state != link* ]]; then
                continue
            elif [[ $target == "$root"/* ]]; then
                ln -sfn -- "${target#"$root"}" "$root$path"
            elif [[ ${before[$target]} == "$state" && ${after[$target]} != "$state" ]]; then
                # The job renamed a link of ours, and meant the user's file.
                rm -- "$root$path" && mv -T -- "$target" "$root$path"
            fi
        done >"$work/unchanged"
        xargs -0r rm -f -- <"$work/unchanged"
        (cd -- "$folder/tree" && find . -mindepth 1 -depth -type d -print0) |
            (cd -- "$root$top" && xargs -0r rmdir --) 2>/dev/null
        put "" || { say "some of job $job's files cannot be moved, and are still in $root"; return 1; }
    fi
    chmod -R u+w -- "$work" 2>/dev/null
    rm -rf -- "$work"
}

case $action in
freeze) freeze "$@" ;;
run) run "$@" ;;
deliver)
    status=0
    for each in "$folder"/work/*; do (deliver "$each") || status=1; done
    exit "$status"
    ;;
esac
