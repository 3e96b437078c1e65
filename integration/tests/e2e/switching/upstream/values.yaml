cleanup: {enabled: true}
