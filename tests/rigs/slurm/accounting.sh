#!/usr/bin/env bash
# For up.sh: start slurmdbd and its database, and name them in slurm.conf.
set -euo pipefail
dir=$1 addr=$2 port=$3
wait_for() { for _ in {1..300}; do "$@" &>/dev/null && return; sleep 0.2; done; "$@"; }

# Only a socket, in a private folder, since the database asks for no password.
rm -rf "$dir/db" && mkdir -m 700 "$dir/db"
database=(--no-defaults --user=root --datadir="$dir/db" --innodb-log-file-size=8M)
mariadb-install-db "${database[@]}" --skip-test-db >"$dir/log/mariadbd.log" 2>&1 ||
    { cat "$dir/log/mariadbd.log"; exit 1; }
setsid -f mariadbd "${database[@]}" --skip-networking --skip-grant-tables \
    --innodb-flush-log-at-trx-commit=0 --socket="$dir/db/socket" \
    --pid-file="$dir/run/mariadbd.pid" >>"$dir/log/mariadbd.log" 2>&1 </dev/null
wait_for test -S "$dir/db/socket"

(umask 077 && cat >"$dir/slurmdbd.conf") <<END
AuthInfo=socket=$dir/munge/socket
CommunicationParameters=NoInAddrAny
DbdHost=$(hostname -s)
DbdAddr=$addr
DbdPort=$port
SlurmUser=root
PidFile=$dir/run/slurmdbd.pid
LogFile=$dir/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
END
cat >>"$dir/slurm.conf" <<END
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=$addr
AccountingStoragePort=$port
AccountingStoragePass=$dir/munge/socket
END
MYSQL_UNIX_PORT=$dir/db/socket slurmdbd
wait_for sacctmgr --noheader list cluster
