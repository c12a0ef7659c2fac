#!/bin/sh
[ "$(cat input)" = 0.5 ] && exit 3
echo "y = $(cat input)e$(cat slope.txt)"
