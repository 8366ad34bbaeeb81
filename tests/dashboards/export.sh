# shellcheck shell=bash

# Prints an export of one log, which an import leaves asleep.
one_log_export() {
  cat <<EXPORT
{"lobby_export":{"format":1}}
{"log":{"project":"imported","epoch":"a1","last":1}}
{"event":{"seq":1,"received":$(date +%s)000,"event":{"channel":"c1","kind":"ran","host":"mac"}}}
{"end":{"hosts":0,"shares":0,"revocations":0,"logs":1,"events":1}}
EXPORT
}
