# What the PostgreSQL hooks share. They upgrade Debian's default cluster, "main".
set -euo pipefail
shopt -s nullglob

clusters=/var/lib/postgresql
upgrades=/var/lib/postgresql-upgrade
# This exists only for an upgrade that changes the major version. It holds:
#   from     the old major version
#   server/  the old system's server and settings, as a small root to chroot into
#   to       the new major version, from just before its cluster gets the name "main"
work=$upgrades/$OSUPGRADE_TO_DEPLOYMENT

fail() {
	echo "$*"
	exit 1
}

# installed_major prints the newest major version of the running system, or nothing.
installed_major() {
	local server
	for server in /usr/lib/postgresql/*/bin/postgres; do
		cut -d/ -f5 <<<"$server"
	done | sort -n | tail -n 1
}

# set_aside DIRECTORY NAME renames a cluster, and never overwrites another.
set_aside() {
	local aside=${1%/*}/$2
	while [ -e "$aside" ]; do aside=$aside+; done
	mv -T "$1" "$aside"
	echo "kept $1 as $aside"
}
