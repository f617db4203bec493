#!/usr/bin/busybox sh
# shellcheck shell=sh
# Stands in for one program of a newer release: exits on each flag which that release removed, and otherwise runs the
# older program that is appended to this file.
set -euf
program='@PROGRAM@' version='@VERSION@' removed='@REMOVED@' size='@SIZE@'

for word; do
  shift
  for flag in $removed; do
    # shellcheck disable=SC2254 # The flag is a pattern.
    case $word in --$flag | --$flag=*) echo "Error: unknown flag: ${word%%=*}" >&2 && exit 1 ;; esac
  done
  case $program-$version:$word in
    etcd-3.5.*) ;;
    etcd-*:--feature-gates=InitialCorruptCheck=true) word=--experimental-initial-corrupt-check=true ;;
    etcd-*:--watch-progress-notify-interval=*) word=--experimental-${word#--} ;;
    coredns-*:/etc/coredns/Corefile) busybox sed '/disable /d' "$word" >/dev/Corefile && word=/dev/Corefile ;;
  esac
  set -- "$@" "$word"
done

# CoreDNS has a read-only root.
dir=/tmp/stand-in-$version
busybox mkdir -p "$dir" 2>/dev/null || dir=/dev
if [ ! -x "$dir/$program" ]; then
  busybox tail -c "$size" "$0" >"$dir/$$" && busybox chmod +x "$dir/$$" && busybox mv "$dir/$$" "$dir/$program"
fi
exec "$dir/$program" "$@"
