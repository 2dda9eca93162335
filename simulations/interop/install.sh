#!/bin/sh
# Installs what 'make interop' lacks: Debian's clients and Mosquitto on the system, and RabbitMQ in the given folder.
# With 'server' after the folder, as 'make bench' gives it, the clients are left out.
set -eu
mkdir -p "$(dirname "$1")"
root=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

update_apt() {
	if ! command -v apt-get >/dev/null; then
		echo "make interop needs Debian or a relative of it: there is no apt-get here." >&2
		exit 1
	fi
	as_root apt-get update -qq
}

# Debian's packages are unpacked, not installed, because installing them starts services on every interface.
unpack_debian_rabbitmq() {
	update_apt
	mkdir -p "$root/packages"
	cd "$root/packages"
	erlang=$(apt-cache depends --recurse --important rabbitmq-server | grep '^erlang-' | grep -v -e '-hipe$' | sort -u)
	# shellcheck disable=SC2086 # one word for each package
	apt-get download -qq rabbitmq-server $erlang
	for package in *.deb; do dpkg-deb --extract "$package" .; done
	cd "$root"
	mv packages/usr/bin packages/usr/lib .
	rm -r packages
	sed -i 's|ROOTDIR=/usr/lib/erlang|ROOTDIR=$ERL_ROOTDIR|' lib/erlang/bin/erl
	ln -s "$root"/lib/rabbitmq/lib/rabbitmq_server-*/* lib/rabbitmq
}

if [ "${2:-}" != server ] && { ! /usr/bin/python3 -c 'import celery, pika, proton, stomp' 2>/dev/null || ! command -v amqp-publish >/dev/null || ! command -v kcat >/dev/null; }; then
	update_apt
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends python3-pika python3-celery python3-qpid-proton python3-stomp amqp-tools kcat
fi

if [ ! -x /usr/sbin/mosquitto ] || ! command -v mosquitto_pub >/dev/null; then
	had_broker=$([ -x /usr/sbin/mosquitto ] && echo yes || true)
	update_apt
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends mosquitto mosquitto-clients
	# The package starts a service on loopback, at the port that 'ferry run' wants.
	[ -n "$had_broker" ] || as_root systemctl disable --now mosquitto 2>/dev/null || true
fi

stompjs=$(dirname "$root")/stompjs
if [ "${2:-}" != server ] && [ ! -d "$stompjs/node_modules/ws" ] && command -v npm >/dev/null; then
	npm install --silent --ignore-scripts --prefix "$stompjs" @stomp/stompjs@7.5.0 ws@8.23.0
fi

rhea=$(dirname "$root")/rhea
if [ "${2:-}" != server ] && [ ! -d "$rhea/node_modules/rhea" ] && command -v npm >/dev/null; then
	npm install --silent --ignore-scripts --prefix "$rhea" rhea@3.0.5
fi

amqplib=$(dirname "$root")/amqplib
if [ "${2:-}" != server ] && [ ! -d "$amqplib/node_modules/amqplib" ] && command -v npm >/dev/null; then
	npm install --silent --ignore-scripts --prefix "$amqplib" amqplib@0.10.9
fi

if [ ! -e "$root/installed" ]; then
	if [ -e "$root" ]; then
		echo "$root holds an unfinished installation; delete it and run again." >&2
		exit 1
	fi
	if command -v micromamba >/dev/null; then
		micromamba create --yes --quiet --prefix "$root" --override-channels --channel conda-forge 'rabbitmq-server=4.2'
	else
		unpack_debian_rabbitmq
	fi
	touch "$root/installed"
fi
