# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # It shares its variables with scripts/bench.
# This build beside another.

# Usage: beside COLUMN NAME RANKS PROGRAM FLAG...
# Launches both builds in turn, each first in every other pair, and prints the ratio of a column.
beside() {
    local column=$1 name=$2 builds=(baseline this) folders=("$BASELINE" "$PROGRAMS") round turn
    shift 2
    # An earlier release cannot append to a later one's file, so each launch gets its own.
    local launch=$results/launch.csv rows=$results/pairs.csv
    echo "label,$column" >"$rows"
    for ((round = 0; round < launches; round++)); do
        for turn in $((round % 2)) $((1 - round % 2)); do
            rows=$launch PROGRAMS=${folders[turn]} measure "${builds[turn]}" "$@"
            medians "$launch" "$column" | awk 'END { print $1 "," $NF }' >>"$rows"
            rm "$launch"
        done
    done
    echo "$name, $column: $(paired "$rows" "$column" baseline this)"
    rm "$rows"
}

group_baseline() {
    [[ -d ${BASELINE:-} ]] || die "set BASELINE to a folder with the programs to compare with"
    local flat=jacobi-overdecomp large=(-W 4096 -H 4096 -a --verify messages) iterations=40 across
    [[ $device == host ]] || iterations=1000
    stop_mps
    {
        beside avg_iter_us "4096/512" 1 "$flat" "${large[@]}" -w 512 -h 512 -i "$iterations"
        beside avg_iter_us "4096/128" 1 "$flat" "${large[@]}" -w 128 -h 128 -i "$iterations"
        beside avg_iter_us "4096/128 dataflow" 1 "$flat" "${large[@]}" -w 128 -h 128 -i "$iterations" --engine dataflow
        beside avg_iter_us "512/16" 1 "$flat" -W 512 -H 512 -w 16 -h 16 -a --verify messages -i 1000
        beside avg_iter_us "3D, 64 chares" 1 jacobi3d -c 64 -a --verify messages -i $((iterations / 4))
        beside avg_iter_us "3D, 512 chares, dataflow" 1 jacobi3d -c 512 -a --verify messages -i $((iterations / 4)) --engine dataflow
        for across in 32 256; do
            beside sched_ns_per_chare_iter "$((across * across)) chares" 1 "$flat" -W $((8 * across)) -H $((8 * across)) \
                -w 8 -h 8 -a --verify messages -i $((2000000 / across / across))
        done
        start_mps
        beside avg_iter_us "2 ranks 1024/32 scatter" 2 "$flat" -W 1024 -H 1024 -w 32 -h 32 -a --verify messages --map scatter
        beside latency_p50_us "pingpong 8 B" 2 pingpong --transport ipc --registration pool --min-size 8 --max-size 8
        stop_mps
    } | tee "$results/baseline.txt"
}
