apiVersion: v2
name: upstream
description: Stands in for upstream's chart, with what a switch has to deal with
version: 0.1.0
