# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # It shares its variables with scripts/bench.
# Between ranks: bundles, plain MPI, the reuse policies, latency and pingpong.

ranks_on_cuda() {
    local ranks
    for ranks in 1 2 4; do square "$ranks ranks" "$ranks" 8192 512 -a -i 300; done
    square "2 ranks scatter" 2 8192 512 -a -i 300 --map scatter
    square "2 ranks staged" 2 8192 512 -i 300
}

ranks_on_host() {
    square "2 ranks" 2 4096 256 -a -i 64
    square "2 ranks scatter" 2 4096 256 -a -i 64 --map scatter
    square "2 ranks scatter mpi" 2 4096 256 -a -i 64 --map scatter --transport mpi
    square "2 ranks scatter staged" 2 4096 256 -i 64 --map scatter
}

group_ranks() {
    start_mps
    repeatedly "ranks_on_$device"
    medians "$rows" avg_iter_us floor_us avg_iter_us/floor_us
}

bundles_on_host() {
    local block transport map
    for block in 32 16; do
        for transport in ipc mpi; do
            for map in compact scatter; do
                square "$block $transport $map" 2 1024 "$block" -a --verify messages -i 200 --transport "$transport" --map "$map"
            done
        done
        square "$block ipc scatter apart" 2 1024 "$block" -a --verify messages -i 50 --map scatter --coalesce off
    done
}

bundles_on_cuda() {
    local block common=(-a --verify messages -i 300)
    for block in 512 128; do
        square "$block one rank" 1 8192 "$block" "${common[@]}"
        square "$block compact" 2 8192 "$block" "${common[@]}"
        square "$block scatter" 2 8192 "$block" "${common[@]}" --map scatter
    done
    square "512 scatter apart" 2 8192 512 "${common[@]}" --map scatter --coalesce off
}

group_bundles() {
    local case
    start_mps
    repeatedly "bundles_on_$device"
    medians "$rows" avg_iter_us transfers/iters
    if [[ $device == host ]]; then
        for case in {32,16}\ {ipc,mpi}; do paired "$rows" avg_iter_us "$case compact" "$case scatter"; done
    else
        paired "$rows" avg_iter_us "512 one rank" "512 scatter"
        paired "$rows" avg_iter_us "128 one rank" "128 compact"
    fi
}

# The engine with no checks, beside tools/plain-mpi.c. That program writes no row, so the pairs go in a file of their own.
beside_plain_c() {
    local program=${TMPDIR:-/tmp}/plain-mpi.$$ pairs=$results/plain-c.txt round side iterations
    "${MPICC:-mpicc}" -O3 -march=native -ffp-contract=off "$root/tools/plain-mpi.c" -o "$program"
    echo "label,avg_iter_us" >"$pairs"
    for ((round = 0; round < launches; round++)); do
        for side in 256 1024; do
            iterations=$((1000000000 / side / side))
            echo "C $side,$(mpirun -n 2 "$program" "$side" "$iterations" </dev/null)" >>"$pairs"
            measure "unchecked $side" 2 jacobi-overdecomp -W "$side" -H "$side" -i "$iterations" --engine plain-mpi --verify off
            echo "unchecked $side,$(sed -n '1p;$p' "$rows" | medians - avg_iter_us | awk 'END { print $NF }')" >>"$pairs"
        done
    done
    rm "$program"
    medians "$pairs" avg_iter_us
    for side in 256 1024; do paired "$pairs" avg_iter_us "C $side" "unchecked $side"; done
}

group_plain_mpi() {
    local side=8192 latency round delay
    start_mps
    [[ $device == cuda ]] || { side=1024 && beside_plain_c; }
    local common=(-W "$side" -H "$side" --verify messages -i 1000)
    measure "trial" 2 jacobi-overdecomp "${common[@]}" --engine plain-mpi
    latency=$(medians "$rows" avg_iter_us | awk 'END { printf "%d", $NF / 2 }')
    for ((round = 0; round < launches; round++)); do
        for delay in 0 "$latency"; do
            measure "plain-mpi +$delay us" 2 jacobi-overdecomp "${common[@]}" --latency "${delay}us" --engine plain-mpi
            measure "64 chares +$delay us" 2 jacobi-overdecomp "${common[@]}" --latency "${delay}us" -a -w $((side / 8)) -h $((side / 8))
        done
    done
    medians "$rows" avg_iter_us
    for delay in 0 "$latency"; do paired "$rows" avg_iter_us "plain-mpi +$delay us" "64 chares +$delay us"; done
}

scattered_chares() {
    local side
    for side in 128 256 512; do
        square "$((side * side / 16)) chares" 2 "$side" 4 -a -i 20 -u 2 --map scatter --engine per-chare
    done
}

group_per_chare() {
    [[ $device == host ]] || return 0
    repeatedly scattered_chares
    medians "$rows" avg_iter_us avg_iter_us/chares
}

# The length of a launch in reuse and latency, and how many launches a case gets there and in pingpong.
# They look for small differences, and the host is the noisier.
if [[ $device == cuda ]]; then length=(-i 2000) rounds=9; else length=(-i 50) rounds=60; fi

group_reuse() {
    local round policies=(double callback-double) turn
    start_mps
    for ((round = 0; round < rounds; round++)); do
        for turn in $((round % 2)) $((1 - round % 2)); do
            square "${policies[turn]}" 2 4096 512 --map scatter --reuse "${policies[turn]}" "${length[@]}" --verify messages
        done
    done
    medians "$rows" avg_iter_us acks_piggybacked acks_standalone
    paired "$rows" avg_iter_us double callback-double
}

group_latency() {
    local round latency shape
    local -A shapes=([1]="-w 4096 -h 2048" [32]="-w 512 -h 512")
    start_mps
    # shellcheck disable=SC2086 # A shape is several flags.
    hide() { measure "$1 per rank$2" 2 jacobi-overdecomp -W 4096 -H 4096 ${shapes[$1]} -a "${length[@]}" --verify messages "${@:3}"; }
    hide 32 ""
    latency=$(medians "$rows" avg_iter_us | awk 'END { printf "%d", $NF / 3 }')
    for ((round = 0; round < rounds / 2; round++)); do
        for shape in 1 32; do
            hide "$shape" ""
            hide "$shape" " delayed" --latency "${latency}us"
        done
    done
    medians "$rows" avg_iter_us latency_us
}

group_pingpong() {
    local size round
    start_mps
    measure "" 2 pingpong
    for size in 8 4194304; do
        rows=$results/pingpong-$size.csv
        rm -f "$rows"
        for ((round = 0; round < rounds; round++)); do
            measure "" 2 pingpong --transport ipc,plain-mpi --registration pool --min-size "$size" --max-size "$size"
        done
        KEY="transport completions bytes" medians "$rows" latency_p50_us latency_p99_us bandwidth_mb_s
        KEY="transport completions" paired "$rows" latency_p50_us plain-mpi "ipc 1"
    done
}
