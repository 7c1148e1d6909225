status=0
expect() {
    got=$(sh src/leap.sh "$1")
    if [ "$got" = "$2" ]; then
        echo "ok   $1"
    else
        echo "FAIL $1: expected $2, got $got"
        status=1
    fi
}
expect 2024 yes
expect 2023 no
expect 2000 yes
expect 1900 no
exit $status
