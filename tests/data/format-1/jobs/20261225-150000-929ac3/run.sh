#!/usr/bin/env bash
cd / || exit
bash -c 'echo " iteration 1/ 2 | lm loss: 2.5 |"; exit 3'
