import { startMonitor } from './monitor/monitor.js'
import { startPlayground } from './playground/playground.js'

startMonitor()
startPlayground()
