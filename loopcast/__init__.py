"""loopcast"""
