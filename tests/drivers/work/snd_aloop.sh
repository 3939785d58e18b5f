# What is played into a loopback card is recorded from it.
. "$(dirname "$0")/common.sh"
modprobe snd_aloop
format='-q -t raw -f S16_LE -r 8000 -c 1 --buffer-size 8000'
yes 0123456 | head -c 48000 >/tmp/played || true
/usr/bin/arecord $format -d 5 -D hw:0,1 /tmp/recorded &
/usr/bin/aplay $format -D hw:0,0 /tmp/played
wait $!
[ "$(grep -ac '^0123456$' /tmp/recorded)" -gt 1000 ]
rmmod snd_aloop
