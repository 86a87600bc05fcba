# shellcheck shell=bash
# shellcheck disable=SC2034,SC2154 # It shares its variables with scripts/bench.
# Load balancing.

# The balancers take turns to go first.
each_load() {
    local load balancer balancers=(none refine)
    ((++turn % 2)) || balancers=(refine none)
    local -A loads=([even]="-i 600" [slow]="-i 200 --fault slow:1@0" [imbalance]="-i 150 --imbalance 32")
    for load in even slow imbalance; do
        for balancer in "${balancers[@]}"; do
            # shellcheck disable=SC2086 # A load is several flags.
            square "$load $balancer" 2 "${small[@]}" ${loads[$load]} --balancer "$balancer"
        done
        # Load is measured, and no balancing comes.
        [[ $load != even ]] || square "even measured" 2 "${small[@]}" -i 600 --balancer refine --balance-every 1000
    done
}

costly_balancings() {
    square "imbalance greedy" 2 "${small[@]}" -i 150 --imbalance 32 --balancer greedy
    # One balancing, in which this load moves about a tenth of the chares. It is set against even iterations.
    square "large even" 2 "${large[@]}" -i 30
    square "large one balancing" 2 "${large[@]}" -u 0 -i 30 --imbalance 12 --balancer refine --balance-every 20
}

group_balancing() {
    local load turn=0 checks=(-a --verify messages)
    local small=(1024 64 "${checks[@]}") large=(4096 128 "${checks[@]}")
    [[ $device == host ]] || small=(8192 512 "${checks[@]}") large=(16384 512 "${checks[@]}")
    start_mps
    # These differences are small beside the noise.
    launches=$((3 * launches)) repeatedly each_load
    repeatedly costly_balancings
    medians "$rows" avg_iter_us migrations migration_us load_ratio_before load_ratio_after
    for load in even slow imbalance; do paired "$rows" avg_iter_us "$load none" "$load refine"; done
    paired "$rows" avg_iter_us "even none" "even measured"
}
