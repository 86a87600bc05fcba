# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # It shares its variables with scripts/bench.
# Other halos, and deep ones.

# Usage: cube LABEL RANKS GRID BLOCK FLAG...
cube() { measure "$1" "$2" jacobi3d -x "$3" -y "$3" -z "$3" --block "$4" -a --verify messages "${@:5}"; }

wide_halos_on_host() {
    local threads
    for threads in 1 2; do
        cube "256/64 corners threads $threads" 1 256 64 --corners -w 4 -i 32 --threads "$threads"
        cube "256/64 radius 4 threads $threads" 1 256 64 --radius 4 -w 4 -i 32 --threads "$threads"
    done
}

wide_halos_on_cuda() {
    cube "512/128 corners" 1 512 128 --corners
    cube "512/128 radius 4" 1 512 128 --radius 4
    cube "512/128 radius 4 f32" 1 512 128 --radius 4 --precision f32
}

# Each rank's one block, its depth and its fields; then many small blocks.
halos_between_ranks() {
    local shape side radius fields map
    for shape in "100 1 3" "64 3 8" "16 4 11"; do
        read -r side radius fields <<<"$shape"
        measure "exchange $side depth $radius fields $fields" 2 jacobi3d -x $((2 * side)) -y "$side" -z "$side" --block "$side" \
            --periodic --radius "$radius" --corners --fields "$fields" --exchange-only -a --verify messages -i 200
    done
    for map in compact scatter; do
        cube "128/16 11 fields $map" 2 128 16 --radius 4 --corners --fields 11 -w 2 -i 12 --map "$map"
    done
}

group_halos() {
    stop_mps
    repeatedly "wide_halos_on_$device"
    start_mps
    repeatedly halos_between_ranks
    medians "$rows" avg_iter_us floor_us avg_iter_us/floor_us
    paired "$rows" avg_iter_us "128/16 11 fields compact" "128/16 11 fields scatter"
}

deep_on_host() {
    local threads every
    for threads in 1 2; do
        for every in 1 4 8 12; do
            square "4096/256 threads $threads" 1 4096 256 -a -u 24 -i 96 --threads "$threads" --exchange-every "$every"
        done
        for every in 1 2 3 4; do
            measure "3D 256/64 threads $threads" 1 jacobi3d -c 64 -a -w 12 -i 48 --threads "$threads" --exchange-every "$every"
        done
    done
    for every in 1 4 8 16; do
        square "2 ranks 256/64 latency 200us" 2 256 64 -a -u 48 -i 960 --latency 200us --exchange-every "$every"
    done
}

deep_on_cuda() {
    local block every
    for block in 512 128; do
        for every in 1 2 4 6 8; do square "16384/$block" 1 16384 "$block" -a -u 24 -i 240 --exchange-every "$every"; done
    done
    for every in 1 2 3 4; do measure "3D 512/128" 1 jacobi3d -c 64 -a -w 12 -i 120 --exchange-every "$every"; done
}

group_deep() {
    stop_mps
    repeatedly "deep_on_$device"
    # After the medians comes each case's fastest K. A case's first line is K = 1.
    KEY="label exchange_every" medians "$rows" avg_iter_us floor_us avg_iter_us/floor_us | awk '
        { print; time = $(NF - 2); of_floor = $NF; every = $(NF - 3); name = $1; for (i = 2; i < NF - 3; i++) name = name " " $i }
        NR > 1 && !(name in plain) { order[++cases] = name; plain[name] = best[name] = time }
        NR > 1 && time <= best[name] {
            best[name] = time
            line[name] = sprintf("K = %d takes %.2f x the floor, and %.2f x the time of K = 1", every, of_floor, time / plain[name])
        }
        END { for (i = 1; i <= cases; i++) print order[i] ": " line[order[i]] }'
}

# Usage: search_strips NAME 'K...' 'SHAPE...' PROGRAM FLAG...
# Launches each shape once at each K. The five fastest then take turns, and the best median wins.
search_strips() {
    local name=$1 depths=${STRIP_DEPTHS:-$2} candidates=$3 command=("${@:4}") every shape finalists round
    try() { HALOBENCH_STRIP=$2 measure "$name K $1 shape ${2//,//}" 1 "${command[@]}" -a --exchange-every "$1" -i $((12 * $1)); }
    # Prints the K, the shape and the multiple of the floor of each row of this case, fastest first.
    ranking() {
        medians "$rows" avg_iter_us/floor_us | grep "^$name K " | awk '{ gsub("/", ",", $5); print $3, $5, $6 }' | sort -gk3
    }
    for every in $depths; do
        for shape in $candidates; do try "$every" "$shape"; done
    done
    finalists=$(ranking | sed -n 1,5p)
    for ((round = 1; round < launches; round++)); do
        while read -r every shape _; do try "$every" "$shape"; done <<<"$finalists"
    done
    ranking | awk -v name="$name" '!seen[$1]++ { print name ": HALOBENCH_STRIP=" $2, "--exchange-every", $1, "takes", $3, "x the floor" }'
}

group_strips() {
    [[ $device == cuda ]] || return 0
    local side=${STRIP_GRID:-16384} block
    stop_mps
    {
        for block in $((side < 1024 ? side / 2 : 512)) $((side < 512 ? side / 4 : 128)); do
            search_strips "$side/$block" "4 6 8" "$(echo {2,4},{64,128,256},{2,3,6})" \
                jacobi-overdecomp -W "$side" -H "$side" -w "$block" -h "$block"
        done
        side=$((side < 1024 ? side / 2 : 512))
        search_strips "3D/$side" "2 3 4" "$(echo {4,6,8},{64,128},{1,2})" jacobi3d -x "$side" -y "$side" -z "$side" -c 64
    } | tee "$results/strips.txt"
}
